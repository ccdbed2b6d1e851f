"""`fit`: compare candidates on hidden domains, choose one, and train it on all."""
