"""From feeds to results, segment by segment. It starts in `engine`."""
