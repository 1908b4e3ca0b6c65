"""A made-up photo, with smooth shades, edges and texture."""

SIDE = 224


def pixels():
    def colour(x, y):
        if (x - 130) ** 2 + (y - 100) ** 2 < 60**2:
            return 250 - y // 3, 90 + x // 3 + x * y % 11, 20 + y // 5
        return 40 + x // 4, 150 - y // 2 + (x // 8 + y // 8) % 2 * 30, 230 - y

    return bytes(value for y in range(SIDE) for x in range(SIDE) for value in colour(x, y))


def as_ppm(scale=1, margin=0):
    """Each pixel becomes a square, and black margins go left and right."""
    data, edge = pixels(), bytes(3 * margin)
    rows = (
        edge
        + b"".join(data[at : at + 3] * scale for at in range(start, start + 3 * SIDE, 3))
        + edge
        for start in range(0, len(data), 3 * SIDE)
    )
    header = b"P6 %d %d 255\n" % (SIDE * scale + 2 * margin, SIDE * scale)
    return header + b"".join(row * scale for row in rows)
