from boldsam.cli import main

main()
