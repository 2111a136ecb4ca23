import numpy as np

from boldsam.kernels._rows import ROWS_A_SUM, over_rows, sum_over_rows

ROWS = np.arange(3000 * 400).reshape(3000, 400)


def test_threads_get_the_same_rows_of_every_array_and_answer_in_order():
    parts = over_rows(lambda rows, firsts: rows - firsts, ROWS, ROWS[:, :1], threads=3)
    assert len(parts) > 1 and (np.concatenate(parts) == np.tile(ROWS[0], (3000, 1))).all()
    assert (np.concatenate(over_rows(np.copy, ROWS, threads=3)) == ROWS).all()


def test_partial_sums_cover_the_same_rows_on_any_number_of_threads():
    def add_up(sums, rows):
        np.add.at(sums, np.arange(len(rows)) // ROWS_A_SUM, rows)

    expected = np.add.reduceat(ROWS, range(0, len(ROWS), ROWS_A_SUM))
    for threads in (1, 3):
        assert np.array_equal(sum_over_rows(add_up, ROWS[0], ROWS, threads=threads), expected)
