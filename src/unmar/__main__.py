from unmar.app.cli import app

app(prog_name="unmar")
