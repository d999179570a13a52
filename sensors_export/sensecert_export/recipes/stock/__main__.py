from sensecert_export.recipes.stock import command

command()
