"""What people look at: the diagram, the printed derivation, plots and the report."""
