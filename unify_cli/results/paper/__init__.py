"""The paper's figures and tables, drawn from the files of finished runs."""
