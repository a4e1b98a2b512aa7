"""The application behind `unmar serve`. Its scripts and styles are in `app/static`."""
