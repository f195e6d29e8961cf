"""What a workbook says about its cells that calamine does not pass on."""
