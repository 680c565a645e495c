"""One file for each rule, named after its code; `inspect` finds them."""
