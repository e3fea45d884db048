"""Administration: the stored catalog, how it joins the file's, the edits to it, and reports on usage."""
