"""The jobs themselves, and the loop that claims them."""
