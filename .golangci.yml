version: "2"

# The order of imports between packages is held by the test in internal/testing/layers.
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - forbidigo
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
    forbidigo:
      forbid:
        - pattern: ^grpc\.(NewClient|Dial|DialContext)$
          msg: use rpc.Dial, which keeps gRPC from repeating half of a call
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - path: _test\.go$ # Tests also call as a stock client does.
        linters: [forbidigo]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
