AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: POST /orders that a client can retry without creating a second order

Parameters:
  JwtIssuer:
    Type: String
    Default: ""
    Description: Your tokens' issuer URL. Leave it and the audience empty to get a new Cognito user pool.
  JwtAudience:
    Type: String
    Default: ""
    Description: Your tokens' audience or client id.
  AllowedOrigins:
    Type: String
    Default: ""
    AllowedPattern: "^(https?://[^,*/ ]+(,https?://[^,*/ ]+)*)?$"
    Description: Origins whose pages may call the API, separated by commas. Empty allows none.
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic to notify when an alarm fires.
  RetryWindowHours:
    # A Number would take 1.5, which the function refuses.
    Type: String
    Default: "24"
    AllowedPattern: "^([1-9][0-9]?|1[0-5][0-9]|16[0-7])$"
    ConstraintDescription: must be a whole number from 1 to 167
    Description: How long clients are told that they may retry.
  RetentionHours:
    Type: String
    Default: "168"
    AllowedPattern: "^(16[89]|1[7-9][0-9]|[2-9][0-9]{2}|[1-9][0-9]{3,4}|[1-7][0-9]{5}|8[0-6][0-9]{4}|87[0-5][0-9]{3}|876000)$"
    ConstraintDescription: must be a whole number from 168 to 876000, which is a hundred years
    Description: How long records are kept.
  IdempotencyLookup:
    Type: String
    Default: first
    AllowedValues: [first, skip]
  RequestsPerSecond:
    Type: String
    Default: "100"
    AllowedPattern: "^[1-9][0-9]{0,5}$"
    ConstraintDescription: must be a whole number above zero
    Description: The throttle on each route, and its burst.

Rules:
  IssuerAndAudienceGoTogether:
    Assertions:
      - AssertDescription: Give both JwtIssuer and JwtAudience, or neither.
        Assert: !Or
          - !And [!Equals [!Ref JwtIssuer, ""], !Equals [!Ref JwtAudience, ""]]
          - !And [!Not [!Equals [!Ref JwtIssuer, ""]], !Not [!Equals [!Ref JwtAudience, ""]]]

Conditions:
  CreatePool: !Equals [!Ref JwtIssuer, ""]
  HasOrigins: !Not [!Equals [!Ref AllowedOrigins, ""]]
  HasTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]

Resources:
  OrdersFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties:
        Binary: orders
    Properties:
      CodeUri: .
      Handler: bootstrap
      Runtime: provided.al2023
      # Or arm64. Not a parameter, which `sam build` and `sam deploy` could each be given differently.
      Architectures: [x86_64]
      MemorySize: 128
      # Well below the gateway's 30 s, so that the function's own 503 is what clients see.
      Timeout: 5
      LoggingConfig:
        LogGroup: !Ref OrdersLogs
      Environment:
        Variables:
          ORDERS_TABLE: !Ref OrdersTable
          IDEMPOTENCY_TABLE: !Ref IdempotencyTable
          RETRY_WINDOW_HOURS: !Ref RetryWindowHours
          RETENTION_HOURS: !Ref RetentionHours
          IDEMPOTENCY_LOOKUP: !Ref IdempotencyLookup
          METRICS_NAMESPACE: !Sub idempost/${AWS::StackName}
          # `sam local` passes on only the variables that are declared. Empty counts as unset.
          AWS_ENDPOINT_URL_DYNAMODB: ""
      Policies:
        - Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Action: dynamodb:GetItem
              Resource: [!GetAtt OrdersTable.Arn, !GetAtt IdempotencyTable.Arn]
            # A transaction is authorised by the actions within it.
            - Effect: Allow
              Action: dynamodb:PutItem
              Resource: [!GetAtt OrdersTable.Arn, !GetAtt IdempotencyTable.Arn]
              Condition:
                ForAnyValue:StringEquals:
                  dynamodb:EnclosingOperation: [TransactWriteItems]
      Events:
        CreateOrder:
          Type: HttpApi
          Properties: { ApiId: !Ref Api, Method: POST, Path: /orders }
        GetOrder:
          Type: HttpApi
          Properties: { ApiId: !Ref Api, Method: GET, Path: "/orders/{orderId}" }

  Api:
    Type: AWS::Serverless::HttpApi
    Properties:
      FailOnWarnings: true
      Auth:
        DefaultAuthorizer: Jwt
        Authorizers:
          Jwt:
            IdentitySource: $request.header.Authorization
            JwtConfiguration:
              issuer: !If [CreatePool, !GetAtt UserPool.ProviderURL, !Ref JwtIssuer]
              audience: [!If [CreatePool, !Ref UserPoolClient, !Ref JwtAudience]]
      DefaultRouteSettings:
        ThrottlingRateLimit: !Ref RequestsPerSecond
        ThrottlingBurstLimit: !Ref RequestsPerSecond
      # The condition goes around the whole: given one in AllowOrigins, SAM drops the other properties.
      CorsConfiguration: !If
        - HasOrigins
        - AllowOrigins: !Split [",", !Ref AllowedOrigins]
          AllowMethods: [GET, POST]
          AllowHeaders: [Authorization, Content-Type, Idempotency-Key]
          ExposeHeaders: [Idempotency-Expires, Idempotent-Replayed, Location, Retry-After, Allow]
          MaxAge: 3600
        - !Ref AWS::NoValue

  OrdersTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{ AttributeName: pk, AttributeType: S }]
      KeySchema: [{ AttributeName: pk, KeyType: HASH }]
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }

  # Kept like the orders: without its record, a retry makes a second order.
  IdempotencyTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{ AttributeName: pk, AttributeType: S }]
      KeySchema: [{ AttributeName: pk, KeyType: HASH }]
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }
      TimeToLiveSpecification: { AttributeName: expiresAt, Enabled: true }

  # Kept too: orders belong to this pool's issuer and users.
  UserPool:
    Type: AWS::Cognito::UserPool
    Condition: CreatePool
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AdminCreateUserConfig: { AllowAdminCreateUserOnly: true }

  UserPoolClient:
    Type: AWS::Cognito::UserPoolClient
    Condition: CreatePool
    Properties:
      UserPoolId: !Ref UserPool
      ExplicitAuthFlows: [ALLOW_USER_PASSWORD_AUTH, ALLOW_USER_SRP_AUTH, ALLOW_REFRESH_TOKEN_AUTH]
      PreventUserExistenceErrors: ENABLED

  OrdersLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30

  # A 500 or a 503 is a successful invocation, so Lambda's own Errors metric never counts it.
  DefectAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A request got a 500. Its log line has outcome "defect" and the cause.
      Namespace: !Sub idempost/${AWS::StackName}
      MetricName: attempts
      Dimensions: [{ Name: outcome, Value: defect }]
      Statistic: SampleCount
      Period: 60
      EvaluationPeriods: 1
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  UnknownAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Requests got 503s in two minutes of five. Their log lines have outcome "unknown".
      Namespace: !Sub idempost/${AWS::StackName}
      MetricName: attempts
      Dimensions: [{ Name: outcome, Value: unknown }]
      Statistic: SampleCount
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 2
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # A throttled function logs nothing, and is not in Errors.
  ApiAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Clients got 5xx answers in two minutes of five. If the log has none, Lambda is throttling the function.
      Namespace: AWS/ApiGateway
      MetricName: 5xx
      Dimensions: [{ Name: ApiId, Value: !Ref Api }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 2
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  CrashAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The function failed to start, or was killed.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref OrdersFunction }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

Outputs:
  ApiUrl:
    Value: !GetAtt Api.ApiEndpoint
  OrdersTable:
    Value: !Ref OrdersTable
  IdempotencyTable:
    Value: !Ref IdempotencyTable
  LogGroup:
    Value: !Ref OrdersLogs
  UserPoolId:
    Condition: CreatePool
    Value: !Ref UserPool
  UserPoolClientId:
    Condition: CreatePool
    Value: !Ref UserPoolClient
