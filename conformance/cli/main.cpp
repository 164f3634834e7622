#include "conformance/cli/commands.h"

int main(int argc, char** argv) { return lockstep::cli::run_program({argv + 1, argv + argc}); }
