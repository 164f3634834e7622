lockstep_add_subfolders()
