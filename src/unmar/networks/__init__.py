"""What the trained networks share: their U-Net and their file format."""
