# Seeded data, made on the spot.
name: generated
