"""The fifteen common corruptions (Hendrycks and Dietterich, 2019): generated, or as released."""
