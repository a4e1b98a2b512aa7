"""What the page and the reports both show of a result: its pictures, and its findings in words."""
