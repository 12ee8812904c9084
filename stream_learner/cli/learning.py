# OLD NAME
import typer

app = typer.Typer()
