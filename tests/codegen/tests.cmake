target_link_options(test_codegen_tuning PRIVATE LINKER:--wrap=tuning_choose)
