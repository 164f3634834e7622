include(abi/stand_in_driver.cmake)
lockstep_add_subfolders()

lockstep_library(virtual_gpu FOLDERS api PUBLIC lockstep_driver_abi lockstep_ptx PRIVATE fmt::fmt
                 TEST lockstep_faults lockstep_fault_layer)
lockstep_stand_in_driver(lockstep_virtual_driver lockstep_virtual_gpu)
