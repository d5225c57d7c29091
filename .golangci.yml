version: "2"

# The order of imports between packages is held by the test in internal/layers.
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - misspell
    - nolintlint
    - unconvert
  settings:
    errorlint:
      comparison: false # Only io.EOF itself is the end of a stream; an error that wraps it is a failure.
    errcheck:
      # Closing these loses no data. An *os.File may have been written, so it is not here.
      exclude-functions:
        - (io.ReadCloser).Close
        - (*archive/zip.ReadCloser).Close
        - (*compress/gzip.Reader).Close
    nolintlint:
      require-explanation: true
      require-specific: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
