"""C and C++, through the compiler."""
