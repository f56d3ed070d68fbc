AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31

Parameters:
  JwtIssuer: { Type: String }
  JwtAudience: { Type: String }

Resources:
  TicketsFunction:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: rust-cargolambda, BuildProperties: { Binary: starter } }
    Properties:
      CodeUri: .
      Handler: bootstrap
      Runtime: provided.al2023
      Timeout: 5
      Environment:
        Variables:
          TICKETS_TABLE: !Ref TicketsTable
          IDEMPOTENCY_TABLE: !Ref IdempotencyTable
          AWS_ENDPOINT_URL_DYNAMODB: "" # so that `sam local` passes it on
      Policies:
        - Statement:
            - { Effect: Allow, Action: [dynamodb:GetItem, dynamodb:PutItem], Resource: !GetAtt IdempotencyTable.Arn }
            - { Effect: Allow, Action: [dynamodb:PutItem], Resource: !GetAtt TicketsTable.Arn }
      Events:
        Open: { Type: HttpApi, Properties: { ApiId: !Ref Api, Method: POST, Path: /tickets } }
  Api:
    Type: AWS::Serverless::HttpApi
    Properties:
      FailOnWarnings: true # or a bad issuer deploys an API with no route
      Auth:
        DefaultAuthorizer: Jwt
        Authorizers:
          Jwt:
            IdentitySource: $request.header.Authorization
            JwtConfiguration: { issuer: !Ref JwtIssuer, audience: [!Ref JwtAudience] }
  TicketsTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{ AttributeName: pk, AttributeType: S }]
      KeySchema: [{ AttributeName: pk, KeyType: HASH }]
  IdempotencyTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{ AttributeName: pk, AttributeType: S }]
      KeySchema: [{ AttributeName: pk, KeyType: HASH }]
      TimeToLiveSpecification: { AttributeName: expiresAt, Enabled: true }

Outputs:
  ApiUrl: { Value: !GetAtt Api.ApiEndpoint }
