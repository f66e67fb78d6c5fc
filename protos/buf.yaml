version: v2
lint:
  use:
    - STANDARD
    - COMMENT_FIELD
    - COMMENT_RPC
    - COMMENT_SERVICE
  except:
    # Methods return the resource itself, as in Google's API guidelines.
    - RPC_RESPONSE_STANDARD_NAME
    - RPC_REQUEST_RESPONSE_UNIQUE
breaking:
  use:
    - FILE
