"""Which operators the back ends lower at all."""
