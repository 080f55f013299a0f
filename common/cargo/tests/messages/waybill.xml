<?xml version="1.0" encoding="UTF-8"?>
<w:Waybill xmlns:w="iata:waybill:1" xmlns="iata:datamodel:3">
  <w:MessageHeaderDocument>
    <VersionID>3.00</VersionID>
    <SenderParty><PrimaryID schemeID="P">REUAGT88TOWLINE/CTU01</PrimaryID></SenderParty>
  </w:MessageHeaderDocument>
  <w:BusinessHeaderDocument><ID>999-10000056</ID></w:BusinessHeaderDocument>
  <w:MasterConsignment>
    <IncludedTareGrossWeightMeasure unitCode="KGM">75.0</IncludedTareGrossWeightMeasure>
    <TotalPieceQuantity>2</TotalPieceQuantity>
    <ConsignorParty>
      <Name>Loom &amp; Dye/Works
CNE</Name>
      <PostalStructuredAddress>
        <StreetName>8 Canal Road</StreetName><CityName>成都</CityName><CountryID>CN</CountryID><CountryName>China</CountryName>
      </PostalStructuredAddress>
    </ConsignorParty>
    <OriginLocation><ID>CTU</ID></OriginLocation>
    <FinalDestinationLocation><ID>AMS</ID></FinalDestinationLocation>
    <SpecifiedLogisticsTransportMovement>
      <UsedLogisticsTransportMeans><Name>ZZ</Name></UsedLogisticsTransportMeans>
      <ArrivalEvent><OccurrenceArrivalLocation><ID>PVG</ID></OccurrenceArrivalLocation></ArrivalEvent>
    </SpecifiedLogisticsTransportMovement>
  </w:MasterConsignment>
</w:Waybill>
