from beliefjax.app.cli import main

main()
