"""The instructor's side of the exercises. docs/marking.md is the manual.

A learner's work goes through these files in order:

    lms.py          says who handed in what
    submission.py   lists one learner's files, and unpacks their archives
    program.py      reads a .py file or a notebook as a list of statements
    needs.py        picks the statements that an answer needs
    search.py       finds the answers to an exercise
    marks.py        grades them
    locations.py    puts a result's line numbers in the learner's terms
    reports.py      lays the marks out, for the terminal, a spreadsheet and each learner

gradescope.py, wheel.py and notebook_handout.py write the files that a course needs beforehand.
"""
