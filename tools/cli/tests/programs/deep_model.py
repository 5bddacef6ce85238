"""A loop that makes its launches eight and nine calls below its step."""

import mock_driver as driver

driver.begin()
stream, source, target = driver.stream(), driver.segment(), driver.segment()


def layer(depth):
    if depth:
        return layer(depth - 1)
    for _ in range(15):
        driver.copy(target, source, stream)


def step():
    layer(7)
    layer(8)
    driver.first_word(target)


for _ in range(400):
    step()  # the loop's line
