openapi: 3.1.0
info:
  title: idempost orders
  version: 0.1.0
  license: { name: MIT, identifier: MIT }
  description: |
    Orders that can be retried without being duplicated.

    Save a new `Idempotency-Key` before sending, and resend with it until an answer carries
    `Idempotency-Expires` or is the 409. Retries are safe for the retry window: 24 hours from the
    first request, unless the deployment sets another.
servers:
  - url: http://127.0.0.1:3000
    description: idempost serve, where the bearer token is the caller's name
security:
  - bearer: []

paths:
  /orders:
    post:
      operationId: createOrder
      summary: Create an order, or replay the one that this key created
      parameters:
        - name: Idempotency-Key
          in: header
          required: true
          description: >-
            A UUID of any version, but not all zeros or all f's. Case, hyphens, braces and double
            quotes make no difference. Each caller's keys are their own.
          schema: { type: string, format: uuid }
      requestBody:
        required: true
        description: JSON in UTF-8, of at most 64 KiB. Unknown properties are ignored.
        content:
          application/json:
            schema: { $ref: "#/components/schemas/NewOrder" }
      responses:
        "201":
          description: The order. Every retry gets the same status, headers and bytes.
          headers:
            Location:
              required: true
              description: The order's URL, relative to the request's.
              schema: { type: string, pattern: "^orders/[0-9a-f-]{36}$" }
            Idempotency-Expires:
              required: true
              description: The HTTP date at which the retry window ends. It marks a final answer.
              schema: { type: string, pattern: " GMT$" }
            Idempotent-Replayed:
              description: Present when an earlier request created the order.
              schema: { type: string, const: "true" }
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Order" }
          links:
            getOrder:
              operationId: getOrder
              parameters: { orderId: "$response.body#/orderId" }
        "400":
          description: "`idempotency_key_missing`, `idempotency_key_invalid` or `invalid_request`. The key is not used up."
          content: &problem
            application/problem+json:
              schema: { $ref: "#/components/schemas/Problem" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "405": { $ref: "#/components/responses/MethodNotAllowed" }
        "409":
          description: "`idempotency_key_reused`: a different request has this key."
          content: *problem
        "413":
          description: "`request_too_large`"
          content: *problem
        "429": { $ref: "#/components/responses/Throttled" }
        "500": { $ref: "#/components/responses/InternalError" }
        "503": { $ref: "#/components/responses/Retry" }

  /orders/{orderId}:
    get:
      operationId: getOrder
      summary: Read one of your orders
      parameters:
        - { name: orderId, in: path, required: true, schema: { type: string, format: uuid } }
      responses:
        "200":
          description: The order, as it was first answered.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Order" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "404":
          description: "`not_found`: there is no such order, or it is someone else's."
          content: *problem
        "405": { $ref: "#/components/responses/MethodNotAllowed" }
        "429": { $ref: "#/components/responses/Throttled" }
        "500": { $ref: "#/components/responses/InternalError" }
        "503": { $ref: "#/components/responses/Retry" }

components:
  securitySchemes:
    bearer: { type: http, scheme: bearer, bearerFormat: JWT }

  responses:
    Unauthenticated:
      description: "`unauthenticated`, or API Gateway's own refusal of the token."
      headers:
        WWW-Authenticate: { schema: { type: string } }
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }
        application/json:
          schema: { $ref: "#/components/schemas/GatewayMessage" }
    MethodNotAllowed:
      description: "`method_not_allowed`, for any other method on this path."
      headers:
        Allow: { required: true, schema: { type: string } }
      content: *problem
    Throttled:
      description: API Gateway's throttle. Pause, and resend with the same key.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/GatewayMessage" }
    InternalError:
      description: "`internal_error`, or API Gateway's report of a crash. Keep the key: it is safe to resend."
      content:
        application/problem+json:
          schema: { $ref: "#/components/schemas/Problem" }
        application/json:
          schema: { $ref: "#/components/schemas/GatewayMessage" }
    Retry:
      description: "`retry_with_same_key`: DynamoDB is unavailable, or the outcome is unknown."
      headers:
        Retry-After:
          required: true
          description: Seconds to wait.
          schema: { type: integer }
      content: *problem

  schemas:
    NewOrder:
      type: object
      required: [productId, quantity]
      properties:
        productId:
          type: string
          minLength: 1
          maxLength: 128
          description: Not blank, and without control characters. Kept as sent.
          pattern: '^[^\x00-\x1f\x7f-\x9f]*[^\x00-\x20\x7f-\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000][^\x00-\x1f\x7f-\x9f]*$'
        quantity: { type: integer, minimum: 1, maximum: 1000000 }
      examples:
        - { productId: sku-1, quantity: 2 }
    Order:
      allOf:
        - $ref: "#/components/schemas/NewOrder"
        - type: object
          required: [orderId, createdAt]
          properties:
            orderId: { type: string, format: uuid }
            createdAt: { type: string, format: date-time }
    Problem:
      type: object
      description: RFC 9457 problem details.
      required: [title, status, code, detail, requestId]
      properties:
        title: { type: string }
        status: { type: integer }
        code:
          enum:
            - idempotency_key_missing
            - idempotency_key_invalid
            - invalid_request
            - unauthenticated
            - not_found
            - method_not_allowed
            - idempotency_key_reused
            - request_too_large
            - internal_error
            - retry_with_same_key
        detail: { type: string, description: The cause and the cure. }
        requestId: { type: string, description: Finds the request's log line. }
    GatewayMessage:
      type: object
      properties:
        message: { type: string }
