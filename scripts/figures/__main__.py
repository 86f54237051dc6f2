from scripts.figures import FOLDER, drawn

for name, text in drawn().items():
    (FOLDER / name).write_text(text, "utf-8", newline="\n")
