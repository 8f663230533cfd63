"""The source rewrite, which routes through hooks what operator overloading cannot see."""
