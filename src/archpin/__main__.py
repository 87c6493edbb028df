from archpin.cli.main import run

run()
