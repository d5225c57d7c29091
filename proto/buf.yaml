version: v2
lint:
  use:
    - STANDARD
    - COMMENT_SERVICE
breaking:
  use:
    - FILE
