"""Python branches in wrapped code: following each side, and making one model of them."""
