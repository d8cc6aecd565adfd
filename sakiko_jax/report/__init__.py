"""What the studies share for presenting a result. Each study's own page is in its package.

A study turns its result into a `document.Document` of sentences, tables and charts, which can be
shown in the terminal or rendered as one HTML file with no scripts.

  formats      numbers and tables as text
  terminal     printing to stdout
  progress     bars and log lines on stderr
  charts       the figures that several studies draw
  page         HTML from the Jinja files in `templates/`, with figures inline
  delivery     a page saved to a file, or displayed in a notebook

`charts`, `page` and `document` import matplotlib, so what must start quickly imports them late.
"""
