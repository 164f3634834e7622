lockstep_library(executors PUBLIC lockstep_program PRIVATE fmt::fmt)
lockstep_add_subfolders()
