from sensecert.cli import main

main(prog_name="sensecert")
