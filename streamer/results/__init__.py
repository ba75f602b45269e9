"""What a data folder holds, with people's amendments applied. The dashboard and every export read through it."""
