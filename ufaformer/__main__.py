from ufaformer.cli import main

main()
