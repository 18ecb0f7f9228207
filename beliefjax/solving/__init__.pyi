from .refinement import RefiningRun as RefiningRun
