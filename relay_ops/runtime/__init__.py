"""Running compiled modules. This package never imports the compiler."""
