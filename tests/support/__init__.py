"""Code that tests share. It holds no test."""
