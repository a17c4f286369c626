"""AVX-512 and the other extensions after AVX2. A mnemonic's forms are made when it is first met."""

from stoke.isa.semantics.extended import crypto, floats, inherited, integers, masks, permutes

__all__ = ["crypto", "floats", "inherited", "integers", "masks", "permutes"]
