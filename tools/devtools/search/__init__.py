"""The search for forms of operators that the back ends get wrong."""
