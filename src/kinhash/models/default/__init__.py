"""What joins the default model's two methods to ids, queries and lists."""
