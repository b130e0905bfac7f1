add_library(haste_planner INTERFACE)
