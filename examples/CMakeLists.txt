add_executable(fabric_rma fabric_rma.c)
target_link_libraries(fabric_rma PRIVATE fabric)
