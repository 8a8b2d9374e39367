"""What methods are built from, and what runs beside them."""
