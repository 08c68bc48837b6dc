# unify report takes dir=DIR, and optionally output_dir=DIR.
{}
