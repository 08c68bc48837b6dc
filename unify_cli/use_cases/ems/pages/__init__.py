"""The pages to show a customer: what one battery saves, and which size to buy."""
