from .output import print_table as print_table
